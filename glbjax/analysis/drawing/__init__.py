"""What the figures share: their panels, lettering, line styles, legend and layout."""
