"""The matrix that the user means: aligned inputs, the rows that count, and views of them."""
