"""What several commands share: arguments, files, signals and the progress bar."""
