"""What every layer leans on: errors, arrays, limits, progress, atomic writes, linear algebra."""
