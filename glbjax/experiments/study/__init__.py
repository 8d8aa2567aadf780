"""Study files, and the studies that come with the package."""
