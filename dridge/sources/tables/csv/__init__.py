"""CSV files: bytes become text (`text`), text becomes cells (`parsing`), and cells values."""
