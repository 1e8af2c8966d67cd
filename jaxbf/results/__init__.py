"""Results, their statuses, and how they print."""
