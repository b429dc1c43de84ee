"""What an emulator says about its system: sensitivities, averages, and emulators linked into networks."""
