"""The families of solver, one to a folder, and the choice among them."""
