"""What `flightrec doctor` tries."""
