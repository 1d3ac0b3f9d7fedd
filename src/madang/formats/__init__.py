"""The text formats that users' files are written in: YAML, front matter and templates."""
