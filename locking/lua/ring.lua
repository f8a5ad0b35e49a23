-- Rings a queue, whether or not it has ready tickets. Arguments: queue.
ring(ARGV[3])
