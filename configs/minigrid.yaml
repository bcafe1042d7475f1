# The MiniGrid suite: coordination benchmark configs/minigrid.yaml --out runs/minigrid --workers 2
seeds: [0, 1, 2]
episodes: 256
validation: ["true", simulated]
share_tuning: true
methods:
  - novice
  - expert
  - ceiling
  - auto
  - {label: auto-100, score: auto, max_expert_calls: 100, validation: true}
  - {label: auto-300, score: auto, max_expert_calls: 300, validation: true}
  - {label: auto-1000, score: auto, max_expert_calls: 1000, validation: true}
  - {label: teach-250, score: teach, max_expert_calls: 250, validation: true}
  - {label: teach-500, score: teach, max_expert_calls: 500, validation: true}
  - {label: teach-1000, score: teach, max_expert_calls: 1000, validation: true}
  - {label: dagger-1000, score: dagger, max_expert_calls: 1000, validation: true}
  - {score: learning, validation: true}
  - {score: apprentice, validation: true}
  - {score: random, validation: true}
  - {score: max_prob, validation: true}
  - {score: wait, validation: true}
  - {score: rnd, validation: true}
  - {score: deep_svdd, validation: true}
  - {score: conformal, validation: true}
  - {score: safe_dagger, validation: true}
  - {score: lazy_dagger, validation: true}
  - {score: thrifty_dagger, validation: true}
tasks:
  - name: door-key
    train_env: MiniGrid-DoorKey-5x5-v0
    test_env: MiniGrid-DoorKey-8x8-v0
    train_steps: 120_000  # Seed 0 stays near a return of 0.5 for the first 80,000 steps.
  - name: lava-gap
    train_env: MiniGrid-LavaGapS5-v0
    test_env: MiniGrid-LavaGapS7-v0
    train_steps: 80_000  # Dropout slows learning.
    dropout: 0.1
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
