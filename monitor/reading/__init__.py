"""This package reads the requests and replies of every provider and framework. Live endpoints,
posted rows, logs and spans all call it, so one reply gives one result whichever way it came."""
