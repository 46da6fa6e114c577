"""Users' tables, in any format."""
