"""Other tools' logs and trainers' dumps, with a file for each tool.

To add a tool, write a file with a `Reader` (see log.py), and list it in `READERS` (formats.py).
"""
