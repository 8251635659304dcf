"""Other tools' results, as records like the harness's own."""
