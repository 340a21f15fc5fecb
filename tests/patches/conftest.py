from jobs import release

collect_ignore_glob = [] if release("datasets") else ["test_*.py"]
