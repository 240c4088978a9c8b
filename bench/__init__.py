"""Checks and times attnc beside other libraries. Run `python -m bench --help`."""
