"""What every potential shares: batches, derivatives, neighbours, pair sums and charges."""
