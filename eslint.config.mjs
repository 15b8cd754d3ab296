import js from '@eslint/js';
import hooks from 'eslint-plugin-react-hooks';
import typescript from 'typescript-eslint';

// A folder of ui/ may import only from the folders after it, so that no cycle can form.
const UI_LAYERS = [
  'panel',
  'history',
  'strip',
  'details',
  'usage',
  'libraries',
  'numbers',
  'common',
  'records'
];

export default typescript.config(
  { ignores: ['.venv', 'lib', 'raylab_ext/labextension', 'dist', 'test-results'] },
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
    files: ['raylab_ext/**/*.js'],
    languageOptions: {
      globals: Object.fromEntries(
        ['document', 'window', 'location', 'MutationObserver'].map(name => [name, 'readonly'])
      )
    }
  },
  {
    files: ['src/*.{ts,tsx}'],
    rules: { 'no-restricted-imports': ['error', { patterns: ['./plugins/*'] }] }
  },
  UI_LAYERS.map((folder, index) => ({
    // Views take props and call back. Requests and the application belong to src/.
    files: [`ui/${folder}/**/*.{ts,tsx}`],
    rules: {
      'no-restricted-globals': ['error', 'fetch', 'WebSocket'],
      'no-restricted-imports': [
        'error',
        {
          patterns: [
            { group: ['**/src/*', '@jupyterlab/*', '!@jupyterlab/ui-components'] },
            {
              regex: `^(\\.\\./)+(${UI_LAYERS.slice(0, index + 1).join('|')})/`,
              message: 'Import only from the folders that follow this one in UI_LAYERS.'
            }
          ]
        }
      ]
    }
  }))
);
