"""`make bench`: the same workloads on the same servers, for us and for what users would pick instead."""


def main():
    from benchmarks.peers.rounds import main  # the peers' environment imports this package too

    return main()
