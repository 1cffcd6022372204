"""What every other folder builds on: arrays, records, errors and options."""
