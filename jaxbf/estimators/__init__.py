"""The methods that users choose among."""
