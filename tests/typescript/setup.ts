import { vi } from 'vitest';

// JupyterLab's components need a browser.
vi.mock('@jupyterlab/ui-components', () => {
  class LabIcon {
    react = () => null;
  }
  const icon = new LabIcon();
  return { HTMLSelect: 'select', LabIcon, caretDownIcon: icon, caretRightIcon: icon };
});
vi.mock('uplot', () => ({ default: class {} }));
