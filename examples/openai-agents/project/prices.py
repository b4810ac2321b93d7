def discounted(price: int, percent: int) -> int:
    """Returns the price in cents after a discount. It has a bug, for the agent to fix."""
    return price * percent // 100
