"""The review console, a Flask application."""
