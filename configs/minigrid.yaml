# The MiniGrid suite: coordination benchmark configs/minigrid.yaml --out runs/minigrid --workers 2
seeds: [0, 1, 2]
episodes: 256
validation: ["true", simulated]
methods: [novice, expert, random, max_logit, max_prob, margin, entropy, energy,
          knn, mahalanobis, "knn:observation", unseen, value, stall, repeats, laplace, auto]
tasks:
  - name: door-key
    train_env: MiniGrid-DoorKey-5x5-v0
    test_env: MiniGrid-DoorKey-8x8-v0
    train_steps: 120_000  # Seed 0 stays near a return of 0.5 for the first 80,000 steps.
  # The methods that need more training run on this cheap task only.
  - name: lava-gap
    train_env: MiniGrid-LavaGapS5-v0
    test_env: MiniGrid-LavaGapS7-v0
    train_steps: 80_000  # Dropout slows learning.
    dropout: 0.1
    ensemble_size: 5
    gate_steps: 20_000
    methods: [novice, expert, random, max_logit, max_prob, margin, entropy, energy,
              knn, mahalanobis, "knn:observation", unseen, value, stall, repeats, laplace, auto,
              ensemble, dropout, gate]
  - name: dist-shift
    train_env: MiniGrid-DistShift1-v0
    test_env: MiniGrid-DistShift2-v0
    train_steps: 200_000
  - name: crossing-larger
    train_env: MiniGrid-SimpleCrossingS9N1-v0
    test_env: MiniGrid-SimpleCrossingS11N5-v0
    train_steps: 200_000
  - name: crossing-lava
    train_env: MiniGrid-SimpleCrossingS9N1-v0
    test_env: MiniGrid-LavaCrossingS9N2-v0
    train_steps: 200_000
  - name: multi-room
    train_env: MiniGrid-MultiRoom-N2-S4-v0
    test_env: MiniGrid-MultiRoom-N4-S5-v1
    train_steps: 60_000
