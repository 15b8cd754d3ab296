"""The way by which workers' events reach their driver."""
