import { Notification } from '@jupyterlab/apputils';
import type { INotebookTracker, Notebook, NotebookPanel } from '@jupyterlab/notebook';
import type { CommandRegistry } from '@lumino/commands';

import { findLine } from '../ui/records/lines';
import type { CellRef, Frame } from '../ui/records/wire';

/** Open a cell's notebook and scroll to the cell. If a frame is given, select its line. */
export async function revealCell(
  commands: CommandRegistry,
  cell: CellRef,
  frame?: Frame
): Promise<void> {
  if (!cell.path.endsWith('.ipynb')) {
    Notification.info(`This work comes from ${cell.path}, not a notebook.`, { autoClose: 5000 });
    return;
  }
  const panel: NotebookPanel | undefined = await commands.execute('docmanager:open', {
    path: cell.path,
    factory: 'Notebook'
  });
  if (!panel || !cell.cell_id) {
    return;
  }
  await panel.context.ready;
  await panel.revealed;
  const notebook = panel.content;
  const index = notebook.widgets.findIndex(widget => widget.model.id === cell.cell_id);
  if (index < 0) {
    Notification.info(`That cell is no longer in ${cell.path}.`, { autoClose: 5000 });
    return;
  }
  notebook.deselectAll();
  notebook.activeCellIndex = index;
  await notebook.scrollToItem(index, 'center');
  // A long notebook estimates the position of a cell that is not rendered yet, so scroll again
  // once it has been rendered.
  await notebook.widgets[index]?.ready;
  if (notebook.activeCellIndex === index) {
    await notebook.scrollToItem(index, 'center');
    if (frame) {
      selectLine(notebook, frame);
    }
  }
}

function selectLine(notebook: Notebook, frame: Frame): void {
  const editor = notebook.activeCell?.editor;
  if (!editor) {
    return;
  }
  const number = findLine(frame, editor.model.sharedModel.getSource());
  if (number === null) {
    Notification.info("That line can't be found in the cell's present code.", { autoClose: 5000 });
    return;
  }
  const line = number - 1;
  const start = { line, column: 0 };
  notebook.mode = 'edit';
  editor.setSelection({ start, end: { line, column: editor.getLine(line)?.length ?? 0 } });
  editor.revealPosition(start);
  editor.focus();
}

/** Put code above the active cell, in a new notebook if none is open. */
export async function insertCode(
  commands: CommandRegistry,
  notebooks: INotebookTracker,
  source: string,
  kernelName: string | null
): Promise<void> {
  const panel: NotebookPanel =
    notebooks.currentWidget ?? (await commands.execute('notebook:create-new', { kernelName }));
  await panel.context.ready;
  const notebook = panel.content;
  const active = notebook.activeCell?.model;
  if (active?.type === 'code' && !active.sharedModel.getSource().trim()) {
    active.sharedModel.setSource(source);
  } else {
    const index = Math.max(0, notebook.activeCellIndex);
    notebook.model?.sharedModel.insertCell(index, { cell_type: 'code', source });
    notebook.activeCellIndex = index;
  }
  // This also brings the notebook's tab to the front.
  await commands.execute('docmanager:open', { path: panel.context.path, factory: 'Notebook' });
}
