"""What only the paper needs: key interactions, and its tables."""
