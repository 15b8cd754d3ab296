import { CodeCell, type Cell as CellWidget } from '@jupyterlab/cells';
import type { NotebookPanel } from '@jupyterlab/notebook';
import { ReactWidget } from '@jupyterlab/ui-components';
import { Throttler } from '@lumino/polling';
import { Signal } from '@lumino/signaling';
import type { PanelLayout } from '@lumino/widgets';
import * as React from 'react';

import type { CellActions } from '../ui/common/actions';
import { PastRun } from '../ui/history/PastRun';
import { cellKey } from '../ui/records/facts';
import type { Cell, SavedRun } from '../ui/records/wire';
import { Strip } from '../ui/strip/Strip';
import type { Api } from './api';
import type { RayModel } from './model';
import { PastRuns } from './past-runs';

export interface StripContext {
  readonly api: Api;
  readonly model: RayModel;
  readonly actions: CellActions;
  readonly isEnabled: () => boolean;
}

/**
 * Keeps a strip under each cell of a notebook that has work, or a saved run.
 *
 * Moving a cell replaces its widget and keeps its id, so strips are matched by id on every change.
 */
export class NotebookStrips {
  constructor(
    private readonly _panel: NotebookPanel,
    private readonly _context: StripContext
  ) {
    const { model, api } = _context;
    this._past = new PastRuns(_panel, model, api);
    this._past.changed.connect(this._syncSoon, this);
    model.changed.connect(this.sync, this);
    // The notebook creates a new cell's widget after this signal, so wait for that.
    _panel.content.modelContentChanged.connect(this._syncSoon, this);
    _panel.sessionContext.kernelChanged.connect(this.sync, this);
    _panel.sessionContext.propertyChanged.connect(() => model.notebooksChanged(), this);
    _panel.disposed.connect(() => Signal.clearData(this));
    void _panel.context.ready.then(() => this.sync());
  }

  sync(): void {
    if (this._panel.isDisposed) {
      return;
    }
    const { model, isEnabled } = this._context;
    const kernel_id = this._panel.sessionContext.session?.kernel?.id;
    const unused = new Map(this._strips);
    const widgets = isEnabled() ? this._panel.content.widgets : [];
    for (const widget of widgets) {
      const cell = model.state.cells.get(cellKey({ kernel_id, cell_id: widget.model.id }));
      const saved = this._past.get(widget.model.id);
      if (cell || saved) {
        unused.delete(widget);
        const isStale = model.state.connection !== 'open';
        const lacks = lacksOutput(widget, (cell ?? saved)!.printed_lines);
        this._getOrCreateStrip(widget).setRun(cell, saved, isStale, lacks);
      }
    }
    for (const [widget, strip] of unused) {
      strip.dispose();
      this._strips.delete(widget);
    }
  }

  /** Run All changes every cell several times, and each `sync` goes through all of them. */
  private _syncSoon(): void {
    void this._throttler.invoke();
  }

  private _getOrCreateStrip(widget: CellWidget): StripWidget {
    const current = this._strips.get(widget);
    if (current) {
      return current;
    }
    const strip = new StripWidget(this._context);
    this._strips.set(widget, strip);
    // In a long notebook, a cell is a placeholder until it is scrolled to.
    void widget.ready.then(() => {
      if (!strip.isDisposed && !widget.isDisposed) {
        (widget.layout as PanelLayout).addWidget(strip);
      }
    });
    return strip;
  }

  private readonly _past: PastRuns;
  private readonly _throttler = new Throttler(() => this.sync(), { limit: 50, edge: 'trailing' });
  private readonly _strips = new Map<CellWidget, StripWidget>();
}

/** A cell that this page has run gets all its output. Any other may have fewer lines than it printed. */
function lacksOutput(widget: CellWidget, printedLines: number): boolean {
  if (!printedLines || !(widget instanceof CodeCell) || widget.outputArea.future) {
    return false;
  }
  const texts = widget.model.outputs
    .toJSON()
    .flatMap(({ text, traceback }) =>
      Array.isArray(traceback) ? [...traceback, ''].join('\n') : (text ?? '')
    );
  return texts.join('').split('\n').length - 1 < printedLines;
}

function deletedRuns(cell: Cell): string[] {
  return [cell, ...cell.earlier_runs].filter(run => run.is_deleted).map(run => run.id);
}

class StripWidget extends ReactWidget {
  constructor(private readonly _context: StripContext) {
    super();
    // Keys that are pressed on the strip's controls must not trigger the notebook's shortcuts.
    this.node.dataset.lmSuppressShortcuts = 'true';
  }

  setRun(
    cell: Cell | undefined,
    saved: SavedRun | undefined,
    isStale: boolean,
    lacksOutput: boolean
  ): void {
    const isSame = cell === this._cell && saved === this._saved && isStale === this._isStale;
    if (isSame && lacksOutput === this._lacksOutput) {
      return;
    }
    this.toggleClass('raylab-CellQueue', !!cell);
    this.toggleClass('raylab-CellHistory', !cell);
    this._cell = cell;
    this._saved = saved;
    this._isStale = isStale;
    this._lacksOutput = lacksOutput;
    this.update();
  }

  protected render(): React.JSX.Element | null {
    const { model, actions } = this._context;
    const saved = this._saved;
    if (!this._cell) {
      return saved ? (
        <PastRun
          key={saved.id}
          saved={saved}
          actions={actions}
          clock={model.now}
          lacksOutput={this._lacksOutput}
        />
      ) : null;
    }
    return (
      <Strip
        // A deletion takes away the values of these runs, so whatever was loaded of them must go.
        key={[this._cell.id, ...deletedRuns(this._cell)].join()}
        cell={this._cell}
        isStale={this._isStale}
        isSaved={!!this._cell.lost && saved?.id === this._cell.id}
        lacksOutput={this._lacksOutput}
        isOpen={this._isOpen}
        setIsOpen={isOpen => {
          this._isOpen = isOpen;
          this.update();
        }}
        clock={model.now}
        actions={actions}
      />
    );
  }

  private _cell: Cell | undefined;
  private _saved: SavedRun | undefined;
  private _isStale = false;
  private _lacksOutput = false;
  private _isOpen = false;
}
