"""The planner: from the queue and the fleet to a wishlist. Start at planner.py."""
