"""The page of a report: one HTML file whose tables need no scripts, and whose charts Plotly draws."""
