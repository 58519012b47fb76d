"""The actors. They move messages, own timers and make the blocking calls; core/ and policy/ decide."""
