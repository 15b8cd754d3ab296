import type { INotebookTracker, NotebookPanel } from '@jupyterlab/notebook';
import { Signal } from '@lumino/signaling';

import type { NotebookFacts } from '../ui/records/facts';

/** Follows the notebook that last had the focus: its path and its kernel. */
export class CurrentNotebook {
  readonly changed = new Signal<this, void>(this);

  constructor(tracker: INotebookTracker | null) {
    tracker?.currentChanged.connect((_, panel) => this._follow(panel));
    this._follow(tracker?.currentWidget ?? null);
  }

  get panel(): NotebookPanel | null {
    return this._panel;
  }

  /** Null if no notebook is open. */
  get facts(): NotebookFacts | null {
    if (!this._panel) {
      return null;
    }
    const { path, session, specsManager } = this._panel.sessionContext;
    const name = session?.kernel?.name;
    if (name === undefined) {
      return { path, kernel: null };
    }
    const spec = specsManager.specs?.kernelspecs[name];
    const isPython = spec ? spec.language.toLowerCase() === 'python' : null;
    return { path, kernel: { name, displayName: spec?.display_name ?? name, isPython } };
  }

  private _follow(panel: NotebookPanel | null): void {
    if (this._panel) {
      Signal.disconnectBetween(this._panel.sessionContext, this);
    }
    this._panel = panel;
    const announce = () => this.changed.emit();
    panel?.sessionContext.kernelChanged.connect(announce, this);
    panel?.sessionContext.propertyChanged.connect(announce, this);
    announce();
  }

  private _panel: NotebookPanel | null = null;
}
