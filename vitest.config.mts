import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: { include: ['tests/typescript/*.test.ts'], setupFiles: ['tests/typescript/setup.ts'] }
});
