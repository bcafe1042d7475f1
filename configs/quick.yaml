# A first look: coordination benchmark configs/quick.yaml --out runs/quick
seeds: [0, 1]
episodes: 48
methods: [novice, expert, random, max_prob, margin, entropy, knn, auto]
validation: ["true", simulated]
tasks:
  - name: door-key
    train_env: MiniGrid-DoorKey-5x5-v0
    test_env: MiniGrid-DoorKey-8x8-v0
    train_steps: 120_000  # Seed 0 stays near a return of 0.5 for the first 80,000 steps.
  - name: lava-gap
    train_env: MiniGrid-LavaGapS5-v0
    test_env: MiniGrid-LavaGapS7-v0
    train_steps: 40_000
