"""What an operator watches: workers, queues, searches, losses, and what waits for a decision."""
