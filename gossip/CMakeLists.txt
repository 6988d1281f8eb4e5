sentinel_library(gossip base proto m)
