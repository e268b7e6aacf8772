"""Views of results: tables, CSV and JSON."""
