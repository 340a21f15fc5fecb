"""What processes need to share work: leases on files, proofs of purity, and barriers between ranks."""
