"""Price calls, add them up, and set them against what was stated or invoiced."""
