"""Results for people to read: text, LaTeX, tables of predictions and the HTML page."""
