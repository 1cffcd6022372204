"""Many targets: X is factored once, and the targets go through that factor in tiles."""
