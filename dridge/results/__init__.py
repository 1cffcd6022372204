"""What a fit gives: its solution, its path, and the summary that users hold."""
