"""What is known of the columns of an input: their names, their blocks and their levels."""
