"""What any program needs: errors, whole files, cores and memory."""
