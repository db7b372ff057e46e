"""What `flightrec doctor` tries."""

__all__: list[str] = []
