import js from '@eslint/js';
import hooks from 'eslint-plugin-react-hooks';
import typescript from 'typescript-eslint';

export default typescript.config(
  { ignores: ['.venv', 'lib', 'raylab_ext', 'dist', 'test-results'] },
  js.configs.recommended,
  typescript.configs.recommended,
  hooks.configs.flat.recommended,
  { rules: { curly: 'error', eqeqeq: 'error' } },
  {
    files: ['src/**', 'ui/**/*.{ts,tsx}'],
    ignores: ['**/*.json'],
    languageOptions: { parserOptions: { project: 'src/tsconfig.json' } },
    rules: { '@typescript-eslint/no-floating-promises': 'error' }
  },
  {
    // Views take props and call back. Requests and the application belong to src/.
    files: ['ui/**/*.{ts,tsx}'],
    rules: {
      'no-restricted-globals': ['error', 'fetch', 'WebSocket'],
      'no-restricted-imports': [
        'error',
        { patterns: ['**/src/*', '@jupyterlab/*', '!@jupyterlab/ui-components'] }
      ]
    }
  }
);
