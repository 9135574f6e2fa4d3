"""What the commands share: options, error handling and terminal output."""
