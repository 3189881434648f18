"""Which rows make which batch: the orders, their sharing between ranks, and the state."""
