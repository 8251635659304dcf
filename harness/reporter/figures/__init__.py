"""Figures: the calls on results, the drawing behind them, and the files that a report keeps."""
