"""MLflow's server in one process, with a home page that leads to the runs.

The UI has one mode for language models, where an experiment opens on its traces, and one for training. It starts in the
first. It keeps the choice in the browser, and no option of `mlflow server` or tag of an experiment changes it.
"""

import os
import sys
from pathlib import Path

import flask
import uvicorn
from mlflow.server import app as flask_app, constants
from mlflow.server.fastapi_app import app

from harness.tracking.ui import HOST

# What the user has chosen stays. The second line keeps a chat assistant from opening over a quarter of the page.
_PREFERENCES = """<script>
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] ??= "true";
</script>"""


def _home_page() -> str | None:
    if flask.request.path != "/":
        return None
    page = Path(str(flask_app.static_folder), "index.html").read_text("utf-8")
    return page.replace("</head>", f"{_PREFERENCES}</head>")


if __name__ == "__main__":
    store, artifacts, port = sys.argv[1:]
    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = os.environ[constants.REGISTRY_STORE_URI_ENV_VAR] = store
    os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = artifacts
    flask_app.before_request(_home_page)
    uvicorn.run(app, host=HOST, port=int(port))
