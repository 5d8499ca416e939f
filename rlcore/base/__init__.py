"""What every layer needs: argument checks, seeds, files, hashes, and the machine's resources."""
