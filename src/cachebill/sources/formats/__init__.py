"""One module per log format. Each defines `FORMAT`, and is found by being here."""
