"""Sphinx's configuration. `nox -s docs` builds the site from the pages that sources.py gathers."""

project = html_title = "rl-harness"
extensions = ["myst_parser"]
myst_heading_anchors = 4
smartquotes = False  # it would curl the quotes of a Python string, and make a dash of "--"
highlight_language = "text"
add_module_names = False
toc_object_entries_show_parents = "hide"
maximum_signature_line_length = 100
html_theme = "furo"
html_copy_source = html_show_copyright = False
